package zk

import (
	"context"

	"github.com/dlock/dlock/internal/batch"
	"github.com/dlock/dlock/internal/driver"
)

// AbandonAfterWrite has the session that an idle driver used last end just as
// its next write has succeeded.
func AbandonAfterWrite(d driver.Driver) {
	s := d.(*client).latest
	s.writes = batch.New(1, 1, func(_ context.Context, changes []change) ([]outcome, error) {
		defer s.end(errAbandoned)
		return s.commit(changes), nil
	})
}

// KnownDirectories returns how many directories a driver remembers.
func KnownDirectories(d driver.Driver) int {
	known := &d.(*client).known
	known.mu.Lock()
	defer known.mu.Unlock()
	return len(known.marked)
}
