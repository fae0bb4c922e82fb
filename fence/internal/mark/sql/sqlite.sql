-- name: create
CREATE TABLE IF NOT EXISTS dlock_fences (name TEXT NOT NULL PRIMARY KEY, token INTEGER NOT NULL, format INTEGER NOT NULL) WITHOUT ROWID

-- name: raise
INSERT INTO dlock_fences (name, token, format) VALUES (?, ?, 1)
ON CONFLICT (name) DO UPDATE SET token = max(token, excluded.token)
RETURNING token, format

-- name: forget
DELETE FROM dlock_fences WHERE name = ?
