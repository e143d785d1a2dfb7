"""A user's agent for the tiny suite. It counts sloops whatever it is asked, so it fails the ketches."""

import json


async def counts_sloops(episode):
    matching = {
        "key_name": episode.table["key_details"][2]["name"],
        "value": "sloop",
        "condition": "equal_to",
    }
    kept = await episode.call("filter_data", {"data_label": episode.table["handle"], **matching})
    counting = {"data_label": json.loads(kept.response)["handle"], "aggregation_operation": "count"}
    return (await episode.call("aggregate_data", counting)).response
