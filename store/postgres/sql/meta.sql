CREATE TABLE IF NOT EXISTS {table_meta} (
  one      boolean PRIMARY KEY DEFAULT true CHECK (one),
  format   integer NOT NULL,
  strategy text    NOT NULL,
  scope    text    NOT NULL -- part of each advisory lock's key
);

-- A table that is made again gets the same scope, which running clients still use.
INSERT INTO {table_meta} VALUES (true, 1, '{strategy}', (pg_identify_object('pg_class'::regclass, '{table_meta}'::regclass, 0)).identity)
ON CONFLICT DO NOTHING;

