package state

import (
	"runtime"
	"testing"
	"weak"

	"github.com/roq-go/roq/internal/protocol/cluster"
)

func TestAStateDoesNotKeepTheLastOneAlive(t *testing.T) {
	t.Parallel()
	first := new(cluster.State)
	earlier := weak.Make(first)
	next, err := Apply(first, Change{Found: &Found{Cluster: "c"}})
	if err != nil {
		t.Fatal(err)
	}
	runtime.GC()
	if earlier.Value() != nil {
		t.Error("the earlier State is still reachable")
	}
	runtime.KeepAlive(next)
}
