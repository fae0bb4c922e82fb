//go:build unix

package main

import (
	"fmt"
	"runtime"
	"slices"
)

// A scope owns servers and files, as a test would.
type scope struct {
	cleanups []func()
	err      error
}

// within runs fn, and then stops whatever it started.
func within(fn func(*scope) error) error {
	s, done := new(scope), make(chan struct{})
	go func() {
		defer close(done)
		s.err = fn(s)
	}()
	<-done
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
	return s.err
}

func (s *scope) Helper()                          {}
func (s *scope) Cleanup(fn func())                { s.cleanups = append(s.cleanups, fn) }
func (s *scope) Skipf(format string, args ...any) { s.Fatalf(format, args...) }

func (s *scope) Fatalf(format string, args ...any) {
	s.err = fmt.Errorf(format, args...)
	runtime.Goexit()
}
