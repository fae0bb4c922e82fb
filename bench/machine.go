//go:build unix

package main

import (
	"fmt"
	"os"
	"regexp"
	"runtime"
)

var modelLine = regexp.MustCompile(`(?m)^model name\s*: (.+)$`)

// machine describes where the figures come from.
func machine() string {
	processor := runtime.GOARCH
	info, _ := os.ReadFile("/proc/cpuinfo") // Only Linux has it.
	if match := modelLine.FindSubmatch(info); match != nil {
		processor = string(match[1])
	}
	return fmt.Sprintf("%d cores (%s, %s, %s)", runtime.NumCPU(), processor, runtime.GOOS, runtime.Version())
}
