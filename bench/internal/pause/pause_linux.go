package pause

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// A Timer serves one goroutine at a time.
type Timer struct {
	fd   int
	file *os.File
}

// New returns a timer, which must be closed.
func New() (*Timer, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	return &Timer{fd, os.NewFile(uintptr(fd), "timer")}, nil
}

// Sleep returns after d.
func (t *Timer) Sleep(d time.Duration) error {
	if d <= 0 {
		return nil
	}
	if err := unix.TimerfdSettime(t.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(d.Nanoseconds())}, nil); err != nil {
		return err
	}
	var expirations [8]byte
	_, err := t.file.Read(expirations[:])
	return err
}

// Close frees the timer.
func (t *Timer) Close() error { return t.file.Close() }
