
-- Numbers start at the time in microseconds, so that tokens still rise when
-- the table has been dropped and made again.
SELECT setval(s, (extract(epoch FROM now()) * 1000000)::bigint)
FROM pg_get_serial_sequence('{table}', 'seq') s WHERE pg_sequence_last_value(s::regclass) IS NULL;
