"""Where upstream's repository keeps the definitions that are read from it."""

REPOSITORY = "IBM/vakra"
PINNED_COMMIT = "a44036ad4e974ce7d0c2cd2179971e2b400dd18f"
GET_A_COPY = f"Run `vakra pull`, or point --upstream at github.com/{REPOSITORY} at {PINNED_COMMIT[:7]}."

APP = "environment/m3/rest/app.py"
ROUTES_FOLDER = "environment/m3/rest/server"
TOOL_REGISTRY = "environment/m3/python_tools/tools/tool_registry.py"
TOOL_MODELS = "environment/m3/python_tools/tools/pydantic_models.py"
GETTERS = "environment/m3/python_tools/tools/sql_tools.py"
CHAINING_SERVER = "environment/m3/python_tools/mcp/mcp_server.py"
UNIVERSES = "environment/configs/mcp_tool_universe_id_mapping.yaml"
RETRIEVER_DESCRIPTIONS = "environment/retrievers/domain_description_dict.json"
DISTRACTORS = "environment/retrievers/domain_negatives.json"
AGENT = "agents/agent_interface.py"
JUDGE_PROMPTS = "evaluator/prompt.py"
LEADERBOARD = "ui/leaderboard_data.json"

# `fnmatch` patterns for all that a partial copy must hold. The last three let its `bpo` server be attached.
NEEDED_FILES = (
    "LICENSE",
    APP,
    f"{ROUTES_FOLDER}/*.py",
    TOOL_REGISTRY,
    TOOL_MODELS,
    GETTERS,
    CHAINING_SERVER,
    UNIVERSES,
    RETRIEVER_DESCRIPTIONS,
    DISTRACTORS,
    AGENT,
    JUDGE_PROMPTS,
    LEADERBOARD,
    "environment/__init__.py",
    "environment/mcp_logging.py",
    "environment/bpo/*",
)
