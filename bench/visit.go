//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dlock/dlock/bench/internal/contender"
	"github.com/dlock/dlock/bench/internal/report"
	"github.com/dlock/dlock/bench/internal/wire"
	"github.com/dlock/dlock/bench/internal/workload"
)

// A site is a running server, and what has been measured on it.
type site struct {
	*plan
	store
	addr, server string
	results      report.Results
}

// visit runs the plan on one store.
func (p *plan) visit(ctx context.Context, s store) (results report.Results, err error) {
	onNewServer := func(fn func(*site, context.Context) error, names ...string) error {
		if !slices.ContainsFunc(names, p.wants) {
			return nil
		}
		return within(func(owner *scope) error {
			here := &site{plan: p, store: s, addr: s.start(owner)}
			found, err := s.survey(ctx, here.addr)
			if here.server = found.server; err == nil {
				err = fn(here, ctx)
			}
			results = append(results, here.results...)
			return err
		})
	}
	// The store is weighed where no other workload has left anything.
	err = errors.Join(
		onNewServer((*site).compare, "solo", "spread", "hot", "handoff", "held", "run"),
		onNewServer((*site).stretch, "names", "waiters", "hoard"),
	)
	return results, err
}

func (p *plan) wants(name string) bool { return slices.Contains(p.workloads, name) }

// compare runs the workloads that have peers, and times the command.
func (s *site) compare(ctx context.Context) error {
	field := []contender.Contender{contender.Dlock(s.url)}
	if !s.dlockOnly {
		field = append(field, s.peers...)
	}
	s.warm(ctx, field)
	for _, delay := range s.delays {
		for _, w := range []workload.Workload{workload.Solo, workload.Spread, workload.Hot, workload.Handoff} {
			if err := s.contest(ctx, w, s.duration, delay, field); err != nil {
				return err
			}
		}
	}
	if s.wants("run") && s.name == "redis" {
		s.record(report.Contest{Workload: "run", Entries: []report.Entry{timeCommand(ctx, fmt.Sprintf(s.url, s.addr), 10*s.rounds)}})
	}
	// Held comes last, since it leaves the server the most to tidy up.
	field = slices.DeleteFunc(field, func(c contender.Contender) bool { return !c.Keeps })
	for _, delay := range s.delays {
		if err := s.contest(ctx, workload.Held(s.locks), s.hold, delay, field); err != nil {
			return err
		}
		field = field[:1] // What the peers keep does not depend on the delay.
	}
	return nil
}

// stretch runs the workloads of scale.
func (s *site) stretch(ctx context.Context) error {
	field, names, hoard := []contender.Contender{contender.Dlock(s.url)}, s.fewNames, workload.Held(10*s.locks)
	if s.inMemory {
		names = s.names
	}
	hoard.Name = "hoard"
	return errors.Join(
		s.contest(ctx, workload.Names(names), s.hold/2, 0, field),
		s.contest(ctx, workload.Waiters(s.waiters), s.duration, 0, field),
		s.contest(ctx, workload.Waiters(10*s.waiters), s.duration, 0, field),
		s.contest(ctx, hoard, s.hold*2/3, 0, field),
	)
}

// warm is for the server's sake. A contender that fails here fails again when
// it is measured, and is reported then.
func (s *site) warm(ctx context.Context, field []contender.Contender) {
	if s.warmUp > 0 {
		takeTurns(ctx, workload.Spread, workload.Venue{Addr: s.addr}, field, 1, s.warmUp, "warm-up")
	}
}

func (s *site) contest(ctx context.Context, w workload.Workload, duration, delay time.Duration, field []contender.Contender) error {
	if !s.wants(w.Name) || (s.isFile && delay > 0) || ctx.Err() != nil {
		return nil
	}
	contest := report.Contest{Store: s.name, Workload: w.Name, Size: w.Size, Delay: delay}
	venue := workload.Venue{Addr: s.addr, Size: func(ctx context.Context) (int64, int64, error) {
		found, err := s.survey(ctx, s.addr)
		return found.entries, found.bytes, err
	}}
	if delay > 0 || (w.CountsTrips && !s.isFile) {
		relay, err := wire.Start(s.addr, delay)
		if err != nil {
			return err
		}
		defer relay.Close()
		venue.Addr, venue.Trips, contest.Added = relay.Addr, relay.Trips, s.added[delay]
	}
	contest.Entries = takeTurns(ctx, w, venue, field, s.rounds, duration, contest.String())
	s.record(contest)
	return nil
}

func (s *site) record(contest report.Contest) {
	contest.Store, contest.Server, contest.Machine = s.name, s.server, machine()
	s.results = append(s.results, contest)
	fmt.Fprint(s.progress, contest.Progress(time.Since(s.began)))
}

// gauge measures the delays, on a machine that is otherwise idle.
func (p *plan) gauge() error {
	p.added = map[time.Duration]time.Duration{}
	for _, delay := range p.delays {
		if delay == 0 {
			continue
		}
		alone, pipelined, err := wire.Gauge(delay)
		if err != nil {
			return err
		}
		p.added[delay] = max(alone, pipelined)
		fmt.Fprintf(p.progress, "a delay of %v adds %v to a lone request, and %v to pipelined ones\n",
			delay, alone.Round(time.Microsecond), pipelined.Round(time.Microsecond))
	}
	return nil
}
