package gcm

import (
	"cmp"
	"os"
	"path"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/roq-go/roq/internal/protocol/cluster"
)

// A field without a tag takes its name in BSON from Go, so a rename would change what is stored or
// sent. testdata/fields.txt lists the names that other versions rely on. It may only grow.
func TestStoredAndSentFieldsKeepTheirNames(t *testing.T) {
	t.Parallel()
	var got []string
	seen := map[reflect.Type]bool{}
	var walk func(prefix string, of reflect.Type)
	walk = func(prefix string, of reflect.Type) {
		if of == reflect.TypeFor[cluster.Queues]() {
			of = reflect.TypeOf(cluster.Queues{}.Encoded())
		}
		for slices.Contains([]reflect.Kind{reflect.Pointer, reflect.Slice, reflect.Map}, of.Kind()) {
			of = of.Elem()
		}
		if of.Kind() != reflect.Struct || seen[of] || !slices.Contains([]string{"gcm", "state", "cluster"}, path.Base(of.PkgPath())) {
			return
		}
		seen[of] = true
		for field := range of.Fields() {
			if field.IsExported() {
				tag, _, _ := strings.Cut(field.Tag.Get("bson"), ",")
				name := prefix + "." + cmp.Or(tag, strings.ToLower(field.Name))
				got = append(got, name)
				walk(name, field.Type)
			}
		}
	}
	walk("state", reflect.TypeFor[cluster.State]())
	walk("update", reflect.TypeFor[cluster.Update]())
	walk("register", reflect.TypeFor[cluster.Register]())
	walk("heartbeat", reflect.TypeFor[cluster.Heartbeat]())
	walk("report", reflect.TypeFor[cluster.Report]())
	walk("open", reflect.TypeFor[cluster.OpenOrder]())
	walk("proposal", reflect.TypeFor[proposal]())
	walk("probe", reflect.TypeFor[probeRequest]())
	walk("probeReply", reflect.TypeFor[probeReply]())
	walk("join", reflect.TypeFor[joinRequest]())
	walk("joinReply", reflect.TypeFor[joinReply]())

	listing, err := os.ReadFile("testdata/fields.txt")
	must(t, err)
	want := strings.Fields(string(listing))
	for _, name := range want {
		if !slices.Contains(got, name) {
			t.Errorf("%s is gone: keep its name with a bson tag", name)
		}
	}
	for _, name := range got {
		if !slices.Contains(want, name) {
			t.Errorf("%s is new: add it to testdata/fields.txt", name)
		}
	}
}
