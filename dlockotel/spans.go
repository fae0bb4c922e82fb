package dlockotel

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/dlock/dlock"
)

// recordSpan makes a span once it is over, and dates it back. So nothing is
// kept for each lease, however long it is held.
func recordSpan(ctx context.Context, tracer trace.Tracer, e dlock.Event) {
	attrs := []attribute.KeyValue{nameKey.String(e.Name), modeKey.String(string(e.Mode)), outcomeKey.String(outcome(e))}
	var name string
	switch e.Kind {
	case dlock.EventAcquired, dlock.EventGaveUp:
		name = "dlock.acquire"
		attrs = append(attrs, attribute.Bool("dlock.queued", e.Queued))
	case dlock.EventReleased, dlock.EventDetached, dlock.EventLost:
		name = "dlock.hold"
	default:
		return
	}
	if e.Token != 0 {
		attrs = append(attrs, attribute.Int64("dlock.token", e.Token))
	}
	if failure, ok := errors.AsType[*dlock.Error](e.Err); ok && failure.Holder != "" {
		attrs = append(attrs, attribute.String("dlock.holder", failure.Holder))
	}

	now := time.Now()
	_, span := tracer.Start(ctx, name, trace.WithTimestamp(now.Add(-e.Duration)), trace.WithAttributes(attrs...))
	// A busy lock is a lock doing its job.
	if e.Err != nil && !errors.Is(e.Err, dlock.ErrBusy) {
		span.SetStatus(codes.Error, e.Err.Error())
	}
	span.End(trace.WithTimestamp(now))
}
