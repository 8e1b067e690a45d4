"""Adapters, as PEFT and llama.cpp load them onto a base."""
