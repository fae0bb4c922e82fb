//go:build unix

package main

import (
	"context"
	"runtime"
	"runtime/pprof"
	"time"

	"github.com/dlock/dlock/bench/internal/contender"
	"github.com/dlock/dlock/bench/internal/report"
	"github.com/dlock/dlock/bench/internal/workload"
)

// takeTurns gives each contender a turn in each round, and has a different one
// go first each time, so that a machine that drifts treats them alike.
func takeTurns(ctx context.Context, w workload.Workload, venue workload.Venue, field []contender.Contender, rounds int, duration time.Duration, tag string) []report.Entry {
	if w.Once {
		rounds = 1
	}
	entries, rigs := make([]report.Entry, len(field)), make([]*workload.Rig, len(field))
	turn := func(ctx context.Context, i int) (err error) {
		if rigs[i] == nil {
			if rigs[i], err = w.Open(ctx, field[i], venue); err == nil && !w.Once {
				err = rigs[i].Warm(ctx, duration/4)
			}
			if err != nil {
				return err
			}
		}
		runtime.GC() // Nobody pays for another's garbage.
		figures, err := rigs[i].Round(ctx, duration)
		if err == nil {
			entries[i].Add(figures)
		}
		return err
	}
	for round := range rounds {
		for n := range field {
			i := (round + n) % len(field)
			entry := &entries[i]
			if entry.Contender = field[i].Name; entry.Failure != "" {
				continue
			}
			pprof.Do(ctx, pprof.Labels("contest", tag, "lock", entry.Contender), func(ctx context.Context) {
				if err := turn(ctx, i); err != nil {
					entry.Failure = err.Error()
				}
			})
			if rigs[i] != nil && (entry.Failure != "" || round == rounds-1) {
				_ = rigs[i].Close() // The figures stand, however it goes.
			}
		}
	}
	return entries
}
