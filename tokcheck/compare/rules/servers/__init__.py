"""What only a running server is asked, or is judged by in another way than a file."""
