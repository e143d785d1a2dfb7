from vakra_engine.forge.drafts import REFUSAL as REFUSAL
