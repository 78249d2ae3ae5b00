package store

import (
	"reflect"
	"strings"
	"testing"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/cluster"
	"github.com/roq-go/roq/internal/datadir"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newDir(t *testing.T) *datadir.Dir {
	dir, err := datadir.Open(t.TempDir())
	must(t, err)
	t.Cleanup(func() { must(t, dir.Close()) })
	return dir
}

func TestLoadReturnsWhatWasSaved(t *testing.T) {
	t.Parallel()
	dir := newDir(t)
	for _, want := range []*cluster.State{{}, {
		Cluster: "C", Revision: 1 << 40,
		Hosts: map[string]*cluster.Host{"A": {ID: "A", Name: "a", Boot: "1", FreedBlocks: []int{5508}}},
		Queues: map[string]*cluster.Queue{"a.b": {
			ID: "Q", Name: "a.b", Running: true,
			Exchanges: []cluster.Placement{{ID: 1, Host: "A", Epoch: 3, Started: true, Ports: 5504}},
			Blocks:    []cluster.Block{{Host: "A", First: 5504}},
			Rules:     &bsonproto.Rules{Name: "n", Host: &bsonproto.HostRule{CPU: 80}},
		}},
		Tombstones: []cluster.Tombstone{{Queue: "P", Revision: 7}},
	}} {
		if want.Cluster != "" {
			must(t, Save(dir, want))
		}
		got, err := Load(dir)
		must(t, err)
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	}
}

func TestLoadNeverStartsEmpty(t *testing.T) {
	t.Parallel()
	for want, prepare := range map[string]func(*datadir.Dir) error{
		"gcm.roq is damaged (not a BSON document)": func(d *datadir.Dir) error { return d.WriteFile(file, []byte("text")) },
		"gcm.roq is damaged (it names no cluster)": func(d *datadir.Dir) error { return Save(d, new(cluster.State)) },
		"cluster C, whose GCM runs elsewhere":      func(d *datadir.Dir) error { return d.JoinCluster("C") },
	} {
		dir := newDir(t)
		must(t, prepare(dir))
		if _, err := Load(dir); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
