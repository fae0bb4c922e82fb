package mysql

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/dlock/dlock/internal/driver"
	"github.com/dlock/dlock/internal/rows"
)

// buckets is part of the storage format: see sql/lease.sql.
const buckets = 32

func bucketOf(name string) int64 { return int64(crc32.ChecksumIEEE([]byte(name)) % buckets) }

// leases is the table of the lease strategy.
type leases struct{ *database }

func (t leases) Apply(ctx context.Context, ops []rows.Op) (results []rows.Result, err error) {
	err = retry(func() error {
		return t.borrow(ctx, func(c *conn) error {
			results, err = rows.Decide(ctx, &tx{database: t.database, conn: c, numbers: int64(len(ops))}, ops)
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	return results, nil
}

// A tx takes two round trips: one to lock and read, and one to write and commit.
type tx struct {
	*database
	conn    *conn
	numbers int64 // how many it draws from each bucket
	now     rows.Time
	seqs    map[int64]int64 // by bucket, the last number used
}

func (tx *tx) Load(ctx context.Context, wants []rows.Want) (rows.Time, []rows.Front, error) {
	var loaded []rows.Row
	if tx.seqs == nil {
		// Most queues are short enough to be read whole, with one plain query.
		limit := 2*len(wants) + 6
		if err := tx.begin(ctx, wants, limit, appendRow(&loaded)); err != nil {
			return 0, nil, err
		}
		if len(loaded) < limit {
			return tx.now, fronts(tx.now, wants, loaded), nil
		}
		loaded = nil
	}
	err := tx.conn.run(ctx, join(wants, " UNION ALL ", func(w rows.Want) string {
		query := tx.sql("front", literal(w.Name), w.Depth, join(w.IDs, ",", literal))
		if w.Counted {
			query += " " + tx.sql("any counted", literal(w.Name))
		}
		return query
	}), appendRow(&loaded))
	return tx.now, fronts(tx.now, wants, loaded), err
}

func (tx *tx) begin(ctx context.Context, wants []rows.Want, limit int, scan scanner) error {
	var used []int64
	for _, w := range wants {
		used = append(used, bucketOf(w.Name))
	}
	slices.Sort(used)
	used = slices.Compact(used)
	list := join(used, ",", number)
	names := join(wants, ",", func(w rows.Want) string { return literal(w.Name) })

	tx.seqs = map[int64]int64{}
	err := tx.conn.run(ctx, script(tx.sql("begin"), tx.sql("lock", tx.numbers, list), tx.sql("buckets", list), tx.sql("whole queues", names, limit)),
		func(found *sql.Rows) error {
			var bucket, seq int64
			err := found.Scan(&bucket, &seq, &tx.now)
			tx.seqs[bucket] = seq - tx.numbers
			return err
		}, scan)
	if err == nil && len(tx.seqs) != len(used) {
		return driver.Deniedf(`rows are missing from %s_buckets; run what "dlock schema" prints`, tx.Table)
	}
	return err
}

// fronts sorts rows out. They include at least the front of each queue.
func fronts(now rows.Time, wants []rows.Want, loaded []rows.Row) []rows.Front {
	index := make(map[string]int, len(wants))
	for i, w := range wants {
		index[w.Name] = i
	}
	slices.SortFunc(loaded, func(a, b rows.Row) int { return cmp.Or(cmp.Compare(a.Seq, b.Seq), cmp.Compare(a.Name, b.Name)) })
	all := make([]rows.Front, len(wants))
	for _, r := range slices.Compact(loaded) {
		want, front := wants[index[r.Name]], &all[index[r.Name]]
		if r.Held && len(front.Holders) < want.Depth {
			front.Holders = append(front.Holders, r)
		} else if !r.Held && len(front.Waiters) < want.Depth {
			front.Waiters = append(front.Waiters, r)
		} else if slices.Contains(want.IDs, r.ID) {
			front.Named = append(front.Named, r)
		}
		if r.Mode == driver.Counted && r.Expires > now {
			front.Limit = r.Limit
		}
	}
	return all
}

func (tx *tx) Save(ctx context.Context, changes rows.Changes) error {
	var (
		statements []string
		written    []rows.Row
	)
	if len(changes.Deletes) > 0 {
		statements = append(statements, tx.sql("delete", join(changes.Deletes, " OR ", func(r rows.Row) string {
			return "name = " + literal(r.Name) + " AND id = " + literal(r.ID)
		})))
	}
	for _, u := range changes.Updates {
		written = append(written, u.New)
	}
	for _, r := range changes.Inserts {
		tx.seqs[bucketOf(r.Name)]++
		r.Seq = tx.seqs[bucketOf(r.Name)]
		written = append(written, *r)
	}
	if len(written) > 0 {
		statements = append(statements, tx.sql("write", join(written, ",", func(r rows.Row) string {
			return fmt.Sprintf("(%s,%s,%d,%t,%d,%d,%s,%d,%d,%s,%s)", literal(r.Name), literal(r.ID), r.Seq, r.Held, uint8(r.Mode), r.Limit,
				literal(r.Owner), r.Since, r.Expires, literal(r.Claimant), literal(r.Broken))
		})))
	}
	return tx.conn.run(ctx, script(append(statements, tx.sql("commit"))...))
}

// appendRow scans {columns}, after any other variables.
func appendRow(list *[]rows.Row, first ...any) scanner {
	var r rows.Row
	variables := slices.Concat(first, []any{&r.Name, &r.ID, &r.Seq, &r.Held, &r.Mode, &r.Limit, &r.Owner, &r.Since, &r.Expires, &r.Claimant, &r.Broken})
	return func(found *sql.Rows) error {
		err := found.Scan(variables...)
		*list = append(*list, r)
		return err
	}
}

func (t leases) Read(ctx context.Context, from, to string, n int) (now rows.Time, list []rows.Row, err error) {
	err = t.read(ctx, t.sql("read", literal(from), literal(to), n), appendRow(&list, &now))
	return now, list, err
}

func (t leases) peek(ctx context.Context, sightings []rows.Sighting) error {
	i := -1
	return t.read(ctx, join(sightings, " UNION ALL ", func(s rows.Sighting) string {
		i++
		return t.sql("peek", i, literal(s.Name), literal(s.ID))
	}), func(found *sql.Rows) error {
		var s rows.Sighting
		err := found.Scan(&i, &s.Held, &s.First)
		sightings[i].Held, sightings[i].First = s.Held, s.First
		return err
	})
}

func (t leases) expired(ctx context.Context) (names []string, err error) {
	err = t.read(ctx, t.sql("expired", rows.MaxOps), appendTo(&names))
	return names, err
}
