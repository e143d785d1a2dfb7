made-46c7643454ec2b90:
  domain: ferries
  init_args:
    alias_to_table_dict:
      T1:
        modified_table_name: crossings
        original_table_name: crossings
      T2:
        modified_table_name: ferries
        original_table_name: ferries
    condition_sequence:
    - - T1.ferry_id
      - T2.ferry_id
      - INNER
    database_path: ferries/ferries.sqlite
  query: Of the crossings for the ferry "Guillemot", which one has the latest departure
    date? Give its number.
  server_type: slot_filling
made-ed0158c311b690a0:
  domain: ferries
  init_args:
    alias_to_table_dict:
      '':
        modified_table_name: islands
        original_table_name: islands
    condition_sequence: []
    database_path: ferries/ferries.sqlite
  query: Of the islands with a land area below 190, what percentage are in the region
    "Northern Isles"?
  server_type: slot_filling
made-550ad1a6fca71dab:
  domain: ferries
  init_args:
    alias_to_table_dict:
      T1:
        modified_table_name: harbours
        original_table_name: harbours
      T2:
        modified_table_name: islands
        original_table_name: islands
    condition_sequence:
    - - T1.island_id
      - T2.island_id
      - INNER
    database_path: ferries/ferries.sqlite
  query: What is the average depth of the harbours on the island "Great Ossary" or
    "Little Ossary", in m?
  server_type: slot_filling
