package driver

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// The model is a doorman. It lets tickets in from the front of the queue, and
// stops at the first that does not get on with those inside.
func doorman(queue []Mode, limit int) (inside int) {
	for i, mode := range queue {
		alone := i == 0
		fits := mode == queue[0] && (mode == Shared || (mode == Counted && i < limit))
		if !alone && !fits {
			return i
		}
	}
	return len(queue)
}

func TestAdmitsAgreesWithTheModel(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		var queue []Mode
		limit, mode, held := 1+random.IntN(4), Exclusive, 0
		for range 60 {
			if random.IntN(3) == 0 {
				mode = Mode(random.IntN(3))
			}
			if i := random.IntN(len(queue) + 3); i < len(queue) && random.IntN(2) == 0 {
				queue = slices.Delete(queue, i, i+1)
				if i < held {
					held--
				}
			} else {
				queue = append(queue, mode)
			}

			inside := doorman(queue, limit)
			if inside < held {
				t.Fatalf("in %v with limit %d, a holder was put out", queue, limit)
			}
			held = inside
			var ahead Ahead
			for i, mode := range queue {
				if got := Admits(mode, limit, ahead); got != (i < inside) {
					t.Fatalf("in %v with limit %d, ticket %d gets %v", queue, limit, i, got)
				}
				ahead[mode]++
			}
		}
	}
}
