package gateway_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/roq-go/roq/internal/front/gateway"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

func TestOutletsAreBoundedAndCloseWhenIdle(t *testing.T) {
	r := start(t, 1)
	r.transient("a")
	r.transient("b")
	sub := r.dial(zmtp.Sub)
	sub.subscribe("a/")
	r.awaitLog(attached, 1)
	s := gateway.NewSender(t, r.GCM(), 1, 100*time.Millisecond)
	for n := range 10 {
		r.must(s.Publish(t.Context(), []byte("a/k"), []byte(strconv.Itoa(n))))
		r.must(s.Publish(t.Context(), []byte("b/k"), nil))
		if open := s.Outlets(); open > 1 {
			t.Fatalf("%d outlets are open", open)
		}
	}
	for n := range 10 {
		sub.expect("a/k", strconv.Itoa(n))
	}
	testkit.Eventually(t, "the idle outlet is closed", func() bool { return s.Outlets() == 0 })
}

// It is not parallel, since allocations are counted for the whole process.
func TestPublishingAllocatesNothingPerMessage(t *testing.T) {
	r := rig{Cluster: testkit.Start(t, testkit.Options{}), t: t}
	r.transient("q")
	s := gateway.NewSender(t, r.GCM(), 1, time.Minute)
	topic, payload := []byte("q/key"), make([]byte, 100)
	if allocations := testing.AllocsPerRun(100_000, func() { r.must(s.Publish(t.Context(), topic, payload)) }); allocations != 0 {
		t.Errorf("%v allocations for each message", allocations)
	}
}
