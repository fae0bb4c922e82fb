package stats

import "testing"

func TestStatistics(t *testing.T) {
	var falling []float64
	for n := 200.0; n > 0; n-- {
		falling = append(falling, n)
	}
	for name, c := range map[string]struct{ got, want float64 }{
		"median of an odd number":  {Median([]float64{9, 1, 2}), 2},
		"median of an even number": {Median([]float64{9, 1, 2, 4}), 3},
		"p99":                      {Percentile(falling, 99), 198},
		"p99 of a few":             {Percentile([]float64{1, 7, 2}, 99), 7},
		"Jain of equal shares":     {Jain([]float64{5, 5, 5, 5}), 1},
		"Jain of one winner":       {Jain([]float64{8, 0, 0, 0}), 0.25},
		"Jain of no shares":        {Jain([]float64{0, 0}), 0},
		"the samples' order":       {falling[0], 200},
	} {
		if c.got != c.want {
			t.Errorf("%s is %v, want %v", name, c.got, c.want)
		}
	}
}
