package zk

import (
	"errors"
	"slices"
	"time"

	gozk "github.com/go-zookeeper/zk"
)

// strayPatience is the longest pause in a hunt, which lasts about twice as long.
const strayPatience = 5 * time.Minute

// hunt deletes the node of a spent ticket, should its create still take effect.
// That node would block the name for as long as the session lasts.
//
// A write can wait in a follower for up to syncLimit. The leader turns it down
// if the session has moved meanwhile, but not if a handshake that we gave up on
// has waited beside it, and moves the session back.
func (s *session) hunt(dir, id string) {
	for wait := time.Second; wait <= strayPatience && pause(s.ctx, wait); wait *= 2 {
		deleted, _ := await(s.ctx, s, func() (bool, error) {
			name, err := s.findNode(dir, id)
			if name == "" {
				return false, err
			}
			err = s.write(change{verb: remove, path: dir + "/" + name, version: -1}).err
			return err == nil || errors.Is(err, gozk.ErrNoNode), err
		})
		if deleted {
			return
		}
	}
}

// findNode returns the name of the node with this id, if the server shows one.
func (s *session) findNode(dir, id string) (string, error) {
	q, err := s.readQueue(dir)
	if i := slices.IndexFunc(q, func(n node) bool { return n.id == id }); i >= 0 {
		return q[i].name, nil
	}
	return "", err
}
