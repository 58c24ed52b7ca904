-- What `compare` and --spread need in order to read a model's source with the caller's own rights. It holds no rows
-- of the source.
CREATE OR REPLACE VIEW darm.counted_source AS
SELECT m.name AS model, m.settings, m.source, s.window_edges
FROM darm.model m JOIN darm.model_state s ON s.model_id = m.id;

INSERT INTO darm.privilege SELECT kind, 'SELECT', 'darm.counted_source' FROM unnest(ARRAY['worker', 'analyst']) kind;
