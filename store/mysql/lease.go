package mysql

import (
	"context"
	"database/sql"
	"slices"

	"github.com/dlock/dlock/internal/rows"
)

// leases is the table of the lease strategy.
type leases struct{ *database }

func (t leases) Apply(ctx context.Context, ops []rows.Op) ([]rows.Result, error) {
	served, err := t.shortcut(ctx, ops)
	var (
		rest    []rows.Op
		decided []rows.Result
	)
	for i, op := range ops {
		if _, ok := served[i]; !ok {
			rest = append(rest, op)
		}
	}
	if err == nil && rest != nil {
		err = t.transact(ctx, func(c *conn) (err error) {
			decided, err = rows.Decide(ctx, newTx(t.database, c, rest), rest)
			return err
		})
	}
	if err != nil {
		return nil, err
	}

	results := make([]rows.Result, len(ops))
	for i := range results {
		if answer, ok := served[i]; ok {
			results[i].Answer = answer
		} else {
			results[i], decided = decided[0], decided[1:]
		}
	}
	return results, nil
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

// Read includes the markers, which look like tickets that have expired.
func (t leases) Read(ctx context.Context, from, to string, n int) (now rows.Time, list []rows.Row, err error) {
	err = t.read(ctx, t.sql("read", literal(from), literal(to), n), appendRow(&list, &now))
	return now, list, err
}

func (t leases) peek(ctx context.Context, sightings []rows.Sighting) error {
	i := -1
	query := join(sightings, " UNION ALL ", func(s rows.Sighting) string {
		i++
		return t.sql("peek", i, literal(s.Name), literal(s.ID))
	})
	return t.read(ctx, script(t.sql("read committed"), t.sql("all", query)), func(found *sql.Rows) error {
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
