"""One customer floods a fleet with documents, and two others hardly notice.

Threads of this process serve the ensemble, on the Redis that CELERY_BROKER_URL names. `./dev demo tenants` starts one.
"""

import os
import time

from celery_ensemble import Client, Ensemble, Task, TaskContext, WorkRequest

FLOOD, SECONDS_A_DOCUMENT = 3000, 0.25


def read(ctx: TaskContext) -> str:
    time.sleep(SECONDS_A_DOCUMENT)
    return f"{ctx.tenant} has read {ctx.inputs['input']}"


ingest = Ensemble("ingest", shares={"read": Task("Read {input}", handler=read)})


def time_three_documents(client: Client, tenant: str) -> float:
    began = time.monotonic()
    for job in client.submit_many("ingest", [WorkRequest("read", f"d-{n}", tenant=tenant) for n in range(3)]):
        job.result()
    return time.monotonic() - began


def waiting(client: Client, tenant: str) -> int:
    return sum(each.waiting for each in client.tenants() if each.name == tenant)


def main() -> None:
    with ingest.start(broker_url=os.environ.get("CELERY_BROKER_URL", "redis://")), Client() as client:
        print(f"On an idle fleet, acme's three documents take {time_three_documents(client, 'acme'):.1f} s.")

        flood = client.submit_many("ingest", [WorkRequest("read", f"d-{n}", tenant="bulk-co") for n in range(FLOOD)])
        print(f"bulk-co sends {FLOOD:,}. Its last waits for {flood[-1].status().waiting_for}.")

        for tenant in ("acme", "globex"):
            seconds, left = time_three_documents(client, tenant), waiting(client, "bulk-co")
            print(f"{tenant}'s three take {seconds:.1f} s, and bulk-co still has {left:,} waiting.")

        client.pause(tenant="bulk-co")
        print(f"An operator pauses bulk-co. Its last now waits for {flood[-1].status().waiting_for}.")


if __name__ == "__main__":
    main()
