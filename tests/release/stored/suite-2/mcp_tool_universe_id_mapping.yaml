made-6946c4c41e9b152f:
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
    date? Give its ID.
  server_type: slot_filling
made-6650777e8c706313:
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
  query: Of the crossings for the ferry "Shearwater" that have a duration above 20
    minutes and a departure date after 2022, what percentage have "calm" weather?
  server_type: slot_filling
