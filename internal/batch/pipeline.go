package batch

import "runtime"

// NewPipeline returns a Batcher for a store that takes requests faster than it
// answers them. No call waits for an earlier reply: those that are ready to run
// at the same moment go out together.
func NewPipeline[In, Out any](size int, run Run[In, Out]) *Batcher[In, Out] {
	b := New(size, 0, run)
	b.pipelined = true
	return b
}

// flush sends a group, once the goroutines that can run have had their turn.
func (b *Batcher[In, Out]) flush() {
	runtime.Gosched()
	b.serve(b.take())
}
