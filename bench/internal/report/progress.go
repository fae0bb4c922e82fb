package report

import (
	"fmt"
	"strings"
	"time"

	"github.com/dlock/dlock/bench/internal/workload"
)

// Progress returns a line for each contender, with the main figure of every
// round, which shows how far a median can be trusted.
func (c Contest) Progress(elapsed time.Duration) string {
	var out strings.Builder
	for _, e := range c.Entries {
		fmt.Fprintf(&out, "%4.0fs  %-38s %-18s", elapsed.Seconds(), c, e.Contender)
		for _, round := range e.Rounds {
			if value, ok := round[workload.Rate]; ok {
				fmt.Fprintf(&out, " %9s", rate(value)+"/s")
			} else {
				fmt.Fprintf(&out, " %9s", seconds(round[workload.Latency]+round[workload.Fill]+round[workload.Drain]))
			}
		}
		fmt.Fprintln(&out, strings.TrimSuffix(" "+e.Failure, " "))
	}
	return out.String()
}
