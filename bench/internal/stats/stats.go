// Package stats sums up samples.
package stats

import (
	"math"
	"slices"
)

// Median returns the middle value, or the mean of the two in the middle. There
// must be at least one.
func Median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// Percentile returns the least value that percent of them do not exceed.
func Percentile(values []float64, percent int) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return sorted[max((len(sorted)*percent+99)/100, 1)-1]
}

// Jain returns Jain's index of fairness: 1 for equal shares, and 1/n if one of
// n got everything.
func Jain(shares []float64) float64 {
	var sum, squares float64
	for _, share := range shares {
		sum += share
		squares += share * share
	}
	return sum * sum / math.Max(float64(len(shares))*squares, math.SmallestNonzeroFloat64)
}
