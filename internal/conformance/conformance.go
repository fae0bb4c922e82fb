//go:build unix

// Package conformance is the one suite that every store passes.
package conformance

import (
	"testing"

	"go.uber.org/goleak"
)

// Main is a store package's TestMain.
func Main(m *testing.M, ignore ...goleak.Option) { goleak.VerifyTestMain(m, ignore...) }

// Run runs the suite.
func Run(t *testing.T, target Target) { t.Fatal("the suite is on its way") }
