package zk

import (
	"context"
	"errors"
	"slices"

	gozk "github.com/go-zookeeper/zk"
)

const (
	mostMerged = 256
	lanes      = 2

	// mostBytes bounds a request, far below the megabyte of jute.maxbuffer.
	mostBytes = 128 << 10
)

// A change is one ticket's part in a Multi. Each goes through the majority.
type change struct {
	verb    verb
	path    string
	version int32  // to check or remove
	data    []byte // to create
	dir     string // to create: the parent
	count   bool   // to create: also count the parent's children
}

type verb uint8

const (
	check verb = iota
	create
	remove
)

type outcome struct {
	path   string     // of the node created
	parent *gozk.Stat // just after that, if it was counted
	err    error
}

// write makes a change, together with those of concurrent calls.
func (s *session) write(c change) outcome {
	out, _ := s.writes.Do(context.Background(), c) // Errors are in the outcome.
	return out
}

// commit makes each change that can be made, in few requests.
func (s *session) commit(changes []change) []outcome {
	outs := make([]outcome, len(changes))
	todo := make([]int, len(changes))
	for i := range todo {
		todo[i] = i
	}
	for len(todo) > 0 {
		var now, later []int
		size, dirs := 0, map[string]bool{}
		for _, i := range todo {
			c := &changes[i]
			// Two tickets of a name must not share a zxid, which is their token.
			if size >= mostBytes || c.verb == create && dirs[c.dir] {
				later = append(later, i)
				continue
			}
			if c.verb == create {
				dirs[c.dir] = true
			}
			now, size = append(now, i), size+len(c.path)+len(c.dir)+len(c.data)+96
		}
		s.multi(changes, now, outs)
		todo = later
	}
	return outs
}

// multi sends the changes at these indexes as one request. A change that fails
// undoes the others, which are then sent again.
func (s *session) multi(changes []change, indexes []int, outs []outcome) {
	if len(indexes) == 0 {
		return
	}
	ops := make([]any, 0, 2*len(indexes))
	owners := make([]int, 0, 2*len(indexes)) // for each op, its place in indexes
	for place, i := range indexes {
		for ops = changes[i].appendTo(ops, s.acl); len(owners) < len(ops); {
			owners = append(owners, place)
		}
	}
	results, err := s.conn.Multi(ops...)
	if err == nil {
		for op, result := range results {
			if out := &outs[indexes[owners[op]]]; result.Stat != nil {
				out.parent = result.Stat
			} else {
				out.path = result.String
			}
		}
		return
	}
	if errors.Is(err, gozk.ErrSessionExpired) {
		s.end(errExpired)
	}
	op := slices.IndexFunc(results, func(r gozk.MultiResponse) bool { return r.Error != nil })
	if op < 0 || s.ctx.Err() != nil || errors.Is(err, gozk.ErrSessionMoved) {
		for _, i := range indexes {
			outs[i].err = err
		}
		return
	}
	before, after := indexes[:owners[op]], indexes[owners[op]+1:]
	outs[indexes[owners[op]]].err = err
	// Halving keeps the work near linear when many of them fail.
	s.multi(changes, slices.Concat(before, after[:len(after)/2]), outs)
	s.multi(changes, after[len(after)/2:], outs)
}

func (c *change) appendTo(ops []any, acl []gozk.ACL) []any {
	switch c.verb {
	case check:
		return append(ops, &gozk.CheckVersionRequest{Path: c.path, Version: c.version})
	case remove:
		return append(ops, &gozk.DeleteRequest{Path: c.path, Version: c.version})
	}
	ops = append(ops, &gozk.CreateRequest{Path: c.path, Data: c.data, Acl: acl, Flags: gozk.FlagEphemeralSequential})
	if c.count {
		// No other operation of a Multi returns a node's stat.
		ops = append(ops, &gozk.SetDataRequest{Path: c.dir, Data: marker, Version: -1})
	}
	return ops
}
