//go:build unix

package mysql

import (
	"database/sql"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/dlock/dlock/internal/driver"
	"github.com/dlock/dlock/internal/rows"
	"github.com/dlock/dlock/internal/sqltable"
	"github.com/dlock/dlock/internal/testserver"
)

func TestShortcutsAnswerAsTheLongWayDoes(t *testing.T) {
	t.Parallel()
	pool, err := sql.Open("mysql", testserver.StartMariaDB(t).DSN+"?multiStatements=true")
	if err != nil {
		t.Fatal(err)
	}
	defer pool.Close()
	open := func(table string, owned bool) leases {
		settings := sqltable.Settings{Table: table, Strategy: sqltable.Lease}
		db := &database{Settings: settings, pool: pool, owned: owned, queries: rows.Queries(load(settings, "queries"))}
		if err := db.borrow(t.Context(), func(c *conn) error { return db.setUp(t.Context(), c) }); err != nil {
			t.Fatal(err)
		}
		return leases{db}
	}
	short, long := open("short", true), open("long", false)

	random := rand.New(rand.NewPCG(1, 2))
	joined, last := map[string][]*driver.Ticket{}, map[string]int64{}
	for step := range 400 {
		var ops []rows.Op
		for _, n := range random.Perm(12)[:1+random.IntN(5)] {
			op := rows.Op{Kind: rows.Join, Name: fmt.Sprint("name", n), Note: "broken"}
			if queue := joined[op.Name]; len(queue) > 0 && random.IntN(8) > 0 {
				op.Kind, op.Ticket = []rows.Kind{rows.Leave, rows.Leave, rows.Leave, rows.Leave, rows.Mark, rows.Remove, rows.Refresh}[random.IntN(7)], queue[0]
				if op.Kind == rows.Leave {
					joined[op.Name] = queue[1:]
				}
			} else {
				op.Ticket = &driver.Ticket{ID: fmt.Sprint(step, "-", n), Mode: driver.Mode(random.IntN(2)), Try: random.IntN(4) == 0, TTL: time.Hour}
				joined[op.Name] = append(queue, op.Ticket)
			}
			ops = append(ops, op)
		}

		got, gotErr := short.Apply(t.Context(), ops)
		want, wantErr := long.Apply(t.Context(), ops)
		if gotErr != nil || wantErr != nil {
			t.Fatal(gotErr, wantErr)
		}
		for i, op := range ops {
			a, b := got[i].Answer, want[i].Answer
			if a.State != b.State || a.Reason != b.Reason || a.TTL != b.TTL || a.Holder.ID != b.Holder.ID {
				t.Fatalf("step %d, op %d on %s: got %+v, want %+v", step, op.Kind, op.Name, a, b)
			}
			if number := max(a.Token, got[i].Seq); op.Kind == rows.Join && a.State != driver.Refused {
				if number <= last[op.Name] {
					t.Fatalf("step %d: the number of %s went from %d to %d", step, op.Name, last[op.Name], number)
				}
				last[op.Name] = number
			}
		}
	}
}
