"""Takes a new queue through its life on the admin port."""

import argparse

import common

REMOVE, STOP, CREATE, ADD_EXCHANGE, START, SET_RULES, GET_RULES = range(2001, 2008)
DESCRIBE_QUEUE = 2101


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gcm", help="HOST or HOST:PORT")
    parser.add_argument("queue")
    args = parser.parse_args()
    admin = common.gcm_address(args.gcm, "AdminPort")

    def command(code: int, **fields: object) -> common.Document:
        return common.call(admin, {"CMD": code, "QName": args.queue, **fields})

    def show(step: str) -> None:
        queue = command(DESCRIBE_QUEUE)["Queue"]
        print(f"{step}: running={queue['Running']} exchanges={len(queue['Exchanges'])}")

    command(CREATE)
    show("created")
    command(ADD_EXCHANGE)
    show("grown")
    command(SET_RULES, AUTOSCALING_NAME="crowded", AUTOSCALING_Q={"AUTOSCALING_Q_PROD_EXCH": 50})
    print("producers per Exchange:", command(GET_RULES)["AUTOSCALING_Q"]["AUTOSCALING_Q_PROD_EXCH"])
    command(STOP)
    show("stopped")
    command(START)
    show("started")
    command(REMOVE)
    print("removed")


if __name__ == "__main__":
    main()
