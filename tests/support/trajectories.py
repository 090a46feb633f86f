"""Made-up fleets whose mistakes lie in how their steps relate."""

from tests.support.fleets import simulate

NOT_FOUND = "No table 'orders_{}' in the schema"


def call(action, error=None, result=None, **args):
    return {"action": action, "args": args, "result": result, "error": error}


def code(chance):
    return f"ref-{chance.randrange(10**5, 10**6)}"


def retries(count, share=0.5, repeat_works=0.0, **options):
    """After an error, a share of runs send the same query again. The others change it."""

    def behave(chance, task, agent):
        query, error = code(chance), NOT_FOUND.format(chance.randrange(99))
        if chance.random() < 0.3:
            return [call("query", result=[1], table=query), call("log"), "report"], 0.8
        repeats = chance.random() < share
        works = chance.random() < (repeat_works if repeats else 0.8)
        again = call("query", None if works else error, table=query if repeats else code(chance))
        return [call("query", error, table=query), again, "log", "report"], 0.8 if works else 0.05

    return simulate(count, behave, **options)


def flags_of(hardwon, path, *options):
    return [line["flags"] for line in hardwon("guard", path, "--json", *options).lines]


def repeats_its_query(episode):
    first, second, *_ = episode["steps"]
    return second["action"] == "query" and first["args"] == second["args"]
