package gateway_test

import (
	"testing"

	"github.com/roq-go/roq/internal/front/gateway"
	"github.com/roq-go/roq/internal/testkit"
)

// It is not parallel, since allocations are counted for the whole process.
func TestPublishingAllocatesNothingPerMessage(t *testing.T) {
	r := rig{Cluster: testkit.Start(t, testkit.Options{}), t: t}
	r.transient("q")
	s := gateway.NewSender(t, r.GCM())
	topic, payload := []byte("q/key"), make([]byte, 100)
	if allocations := testing.AllocsPerRun(100_000, func() { r.must(s.Publish(t.Context(), topic, payload)) }); allocations != 0 {
		t.Errorf("%v allocations for each message", allocations)
	}
}
