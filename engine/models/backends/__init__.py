"""Clients for each kind of model server: Ollama, OpenAI and LiteLLM."""
