package state

import (
	"reflect"
	"runtime"
	"slices"
	"testing"
	"weak"

	"github.com/roq-go/roq/internal/protocol/cluster"
)

func TestAStateDoesNotKeepTheLastOneAlive(t *testing.T) {
	t.Parallel()
	first := new(cluster.State)
	earlier := weak.Make(first)
	next, err := Apply(first, Change{RegisterHost: &RegisterHost{ID: "A", Name: "a"}})
	if err != nil {
		t.Fatal(err)
	}
	runtime.GC()
	if earlier.Value() != nil {
		t.Error("the earlier State is still reachable")
	}
	runtime.KeepAlive(next)
}

func TestEveryKindOfChangeCanBeApplied(t *testing.T) {
	t.Parallel()
	for field := range reflect.TypeFor[Change]().Fields() {
		isKind := !slices.Contains([]string{"Guard", "Event", "Batch"}, field.Name)
		if got := field.Type.Implements(reflect.TypeFor[kind]()); got != isKind {
			t.Errorf("Change.%s implements kind: %v, want %v", field.Name, got, isKind)
		}
	}
}
