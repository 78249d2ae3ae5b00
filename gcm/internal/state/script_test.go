package state

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

// TestScripts runs the files in testdata. A line "> Kind {fields}" is a Change, and the lines below
// it are the hosts, queues and tombstones that it must alter. A placement reads
// ID@host/epoch:ports, with a ? until it has started.
func TestScripts(t *testing.T) {
	t.Parallel()
	paths, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no scripts: %v", err)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			script, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			s := &cluster.State{Cluster: "C"}
			for _, step := range strings.Split(string(script), "\n> ")[1:] {
				step, _, _ = strings.Cut(step, "\n#")
				command, want, _ := strings.Cut(strings.TrimSpace(step), "\n")
				kind, fields, _ := strings.Cut(command, " ")
				var change Change
				if err := bson.UnmarshalExtJSON(fmt.Appendf(nil, "{%q: %s}", kind, fields), false, &change); err != nil {
					t.Fatalf("%s: %v", command, err)
				}
				var got string
				if s, got = run(s, change); got != want {
					t.Errorf("> %s\n%s\nwant:\n%s", command, got, want)
				}
			}
		})
	}
}

func run(s *cluster.State, change Change) (*cluster.State, string) {
	next, err := Apply(s, change)
	if failure, ok := errors.AsType[*bsonproto.Failure](err); ok {
		return s, fmt.Sprintf("refused (%s): %s", failure.Reason, failure.Comment)
	}
	if next == s {
		return s, "no effect"
	}
	before := render(s)
	lines := slices.DeleteFunc(render(next), func(line string) bool { return slices.Contains(before, line) })
	return next, strings.Join(lines, "\n")
}

func render(s *cluster.State) []string {
	lines := []string{"cluster " + s.Cluster}
	for _, id := range slices.Sorted(maps.Keys(s.Hosts)) {
		h := s.Hosts[id]
		lines = append(lines, fmt.Sprintf("host %s %s boot %s freed %v", h.ID, h.Name, h.Boot, h.FreedBlocks))
	}
	for _, q := range s.Queues.Sorted() {
		line := fmt.Sprintf("%s r%d %s", q.Name, q.Revision, map[bool]string{true: "running", false: "stopped"}[q.Running])
		for _, p := range q.Placements() {
			line += fmt.Sprintf(" %d@%s/%d:%d%s", p.ID, p.Host, p.Epoch, p.Ports, map[bool]string{false: "?"}[p.Started])
		}
		if len(q.Blocks) > 0 {
			line += fmt.Sprint(" ", q.Blocks)
		}
		if q.Rules != nil {
			line += " rules " + q.Rules.Name
		}
		lines = append(lines, line)
	}
	return append(lines, fmt.Sprint("tombstones ", s.Tombstones))
}
