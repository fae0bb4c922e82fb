-- name: create
CREATE TABLE IF NOT EXISTS dlock_fences (name TEXT COLLATE "C" PRIMARY KEY, token BIGINT NOT NULL, format SMALLINT NOT NULL)

-- name: raise
-- The row is written even for the same token. Above READ COMMITTED, that fails
-- a transaction whose snapshot lacks what the last one wrote.
INSERT INTO dlock_fences AS f (name, token, format) VALUES ($1, $2, 1)
ON CONFLICT (name) DO UPDATE SET token = GREATEST(f.token, excluded.token)
RETURNING token, format

-- name: forget
DELETE FROM dlock_fences WHERE name = $1
