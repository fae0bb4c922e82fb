// Package wire is a relay that lengthens each round trip to a server, and counts
// them. It runs in a process of its own, so that it is no part of a contender's
// memory, goroutines or profile, and never waits in the same run queue.
package wire

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"
)

const variable = "DLOCK_BENCH_RELAY"

// A Wire is a running relay.
type Wire struct {
	Addr string // where clients connect

	cmd     *exec.Cmd
	ask     io.WriteCloser
	answers *bufio.Reader
}

// Start runs this program again, as a relay to target. The program must begin
// by calling ServeIfAsked.
func Start(target string, delay time.Duration) (*Wire, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(self)
	cmd.Env, cmd.Stderr = append(os.Environ(), fmt.Sprintf("%s=%s %d", variable, target, delay)), os.Stderr
	ask, askErr := cmd.StdinPipe()
	answers, answersErr := cmd.StdoutPipe()
	if err := errors.Join(askErr, answersErr); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	w := &Wire{cmd: cmd, ask: ask, answers: bufio.NewReader(answers)}
	if _, err := fmt.Fscanln(w.answers, &w.Addr); err != nil {
		return nil, fmt.Errorf("starting the relay: %w", errors.Join(err, w.Close()))
	}
	return w, nil
}

// Trips returns how often the server has answered on a connection whose client
// had spoken last. Requests that travel together count once.
func (w *Wire) Trips() (trips int64, err error) {
	if _, err = fmt.Fprintln(w.ask); err == nil {
		_, err = fmt.Fscanln(w.answers, &trips)
	}
	return trips, err
}

// Close stops the relay.
func (w *Wire) Close() error { return errors.Join(w.ask.Close(), w.cmd.Wait()) }
