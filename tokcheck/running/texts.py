"""The texts that both models read."""

PROSE = (
    "The ferry to the island leaves at dawn, and the people who take it every day have long since stopped looking at "
    "the sea. They read, or sleep, or argue about the price of diesel. Only the visitors stand at the rail. In winter"
    " the crossing takes about forty minutes, but in a north wind it can take twice as long, because the captain has "
    "to go round the far side of the lighthouse. There has been talk of a bridge since 1968. Every few years an "
    "engineer comes from the capital, measures the channel, and writes a report, and every few years the council "
    "decides that it would cost too much. The baker says that she is glad. Le pain est meilleur quand il faut "
    "l'attendre, her grandmother used to tell her."
)

CODE = '''

def minutes_until(timetable, now):
    """Return the minutes until the next ferry, or None if the last one has left."""
    later = [time for time in sorted(timetable) if time >= now]
    if not later:
        return None
    return later[0] - now


print(minutes_until([360, 540, 1020], now=500))  # 40
'''

OPENING = "Once upon a time, in a small town by the sea, there"
QUESTION = "What is the capital of France? Answer in one sentence."
CHAT = (
    ("user", "How can I keep bread fresh for longer?"),
    ("assistant", "Keep it at room temperature in a paper bag, and freeze what you will not eat within three days."),
    ("user", "Why not in the fridge?"),
)
