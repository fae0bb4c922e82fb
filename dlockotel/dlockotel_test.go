package dlockotel_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/dlock/dlock"
	"github.com/dlock/dlock/dlockotel"
	"github.com/dlock/dlock/dlocktest"
)

type rig struct {
	*dlocktest.Locks
	t       *testing.T
	reader  *sdkmetric.ManualReader
	spans   *tracetest.SpanRecorder
	tracers *sdktrace.TracerProvider
}

func newRig(t *testing.T, options ...dlockotel.Option) *rig {
	r := &rig{t: t, reader: sdkmetric.NewManualReader(), spans: tracetest.NewSpanRecorder()}
	r.tracers = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans))
	r.Locks = dlocktest.New(t, dlockotel.Hook(append(options,
		dlockotel.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader))), dlockotel.WithTracerProvider(r.tracers))...))
	return r
}

// series returns each time series as "metric attribute-values", with its value
// or, for a histogram, its count and sum.
func (r *rig) series() map[string]string {
	synctest.Wait()
	var data metricdata.ResourceMetrics
	if err := r.reader.Collect(context.Background(), &data); err != nil {
		r.t.Fatal(err)
	}
	all := map[string]string{}
	for _, m := range data.ScopeMetrics[0].Metrics {
		key := func(set attribute.Set) string {
			words := []string{m.Name}
			for _, attr := range set.ToSlice() {
				words = append(words, attr.Value.AsString())
			}
			return strings.Join(words, " ")
		}
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, point := range data.DataPoints {
				all[key(point.Attributes)] = fmt.Sprint(point.Value)
			}
		case metricdata.Histogram[float64]:
			for _, point := range data.DataPoints {
				all[key(point.Attributes)] = fmt.Sprintf("%d in %.0f%s", point.Count, point.Sum, m.Unit)
			}
		}
	}
	return all
}

func (r *rig) want(series, value string) {
	r.t.Helper()
	if all := r.series(); all[series] != value {
		r.t.Errorf("%s is %q, want %q, among %v", series, all[series], value, all)
	}
}

func (r *rig) wantSpans(want ...string) {
	r.t.Helper()
	var got []string
	for _, span := range r.spans.Ended() {
		attrs := attribute.NewSet(span.Attributes()...)
		name, _ := attrs.Value("dlock.name")
		outcome, _ := attrs.Value("dlock.outcome")
		got = append(got, fmt.Sprint(span.Name(), " ", name.AsString(), " ", outcome.AsString(), " ",
			span.EndTime().Sub(span.StartTime()).Round(time.Second), " ", span.Status().Code))
	}
	if !slices.Equal(got, want) {
		r.t.Errorf("spans are %q, want %q", got, want)
	}
}

func (r *rig) lock(ctx context.Context, name string) *dlock.Lease {
	r.t.Helper()
	lease, err := r.Lock(ctx, name)
	if err != nil {
		r.t.Fatal(err)
	}
	return lease
}

func TestWaitThenHold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		ctx, request := r.tracers.Tracer("app").Start(t.Context(), "request")
		release := r.Busy("job")
		time.AfterFunc(2*time.Second, func() {
			r.want("dlock.waiting exclusive", "1")
			release()
		})
		lease := r.lock(ctx, "job")
		r.want("dlock.waiting exclusive", "0")
		r.want("dlock.held exclusive", "1")
		time.Sleep(3 * time.Second)
		if err := lease.Unlock(t.Context()); err != nil {
			t.Fatal(err)
		}

		want := map[string]string{
			"dlock.wait.duration exclusive acquired": "1 in 2s", "dlock.hold.duration exclusive released": "1 in 3s",
			"dlock.held exclusive": "0", "dlock.waiting exclusive": "0", "dlock.lost exclusive": "0", "dlock.renewal.failures exclusive": "0",
		}
		if got := r.series(); !maps.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
		r.wantSpans("dlock.acquire job acquired 2s Unset", "dlock.hold job released 3s Unset")
		for _, span := range r.spans.Ended() {
			if !span.Parent().Equal(request.SpanContext()) || !slices.Contains(span.Attributes(), attribute.Int64("dlock.token", lease.Token())) {
				t.Errorf("%s has the parent %v and %v", span.Name(), span.Parent().SpanID(), span.Attributes())
			}
		}
	})
}

func TestCancelledWaitIsCountedAndIsNoError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.Busy("job")
		ctx, cancel := context.WithTimeout(t.Context(), 4*time.Second)
		defer cancel()
		if _, err := r.Lock(ctx, "job", dlock.Shared()); !errors.Is(err, dlock.ErrBusy) {
			t.Fatal(err)
		}
		r.want("dlock.waiting shared", "0")
		r.want("dlock.wait.duration shared busy", "1 in 4s")
		r.wantSpans("dlock.acquire job busy 4s Unset")
	})
}

func TestOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		lease := r.lock(t.Context(), "job")
		defer r.Unreachable()()
		<-lease.Context().Done()
		_ = lease.Unlock(t.Context())
		r.want("dlock.lost exclusive", "1")
		r.want("dlock.held exclusive", "0")
		if failures := r.series()["dlock.renewal.failures exclusive"]; failures == "0" || failures == "" {
			t.Errorf("%q renewals failed", failures)
		}
		r.wantSpans("dlock.acquire job acquired 0s Unset", "dlock.hold job lost 15s Error")

		_, _ = r.TryLock(t.Context(), "other")
		if got := r.series()["dlock.wait.duration exclusive unavailable"]; !strings.HasPrefix(got, "1 in") {
			t.Errorf("tries that found no store: %q", got)
		}
	})
}

func TestHeldFollowsReentryHandlesAndClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.lock(r.lock(t.Context(), "outer").Context(), "outer")
		handle, err := r.lock(t.Context(), "passed").Detach()
		if err != nil {
			t.Fatal(err)
		}
		r.want("dlock.held exclusive", "1")
		if _, err := r.Attach(t.Context(), handle); err != nil {
			t.Fatal(err)
		}
		r.want("dlock.held exclusive", "2")
		_ = r.Close()
		r.want("dlock.held exclusive", "0")
	})
}

func TestNameLabel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, dlockotel.WithNameLabel(func(name string) string { return strings.Split(name, "/")[0] }))
		for _, name := range []string{"stock/1", "stock/2", "report"} {
			r.lock(t.Context(), name)
		}
		r.want("dlock.held exclusive stock", "2")
		r.want("dlock.held exclusive report", "1")
	})
}

func TestGlobalProvider(t *testing.T) {
	spans := tracetest.NewSpanRecorder()
	otel.SetTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)))
	locks := dlocktest.New(t, dlockotel.Hook(dlockotel.Option{}, dlockotel.WithMeterProvider(nil)))
	if _, err := locks.Lock(t.Context(), "job"); err != nil || len(spans.Ended()) != 1 {
		t.Errorf("got %v and %d spans", err, len(spans.Ended()))
	}
}
