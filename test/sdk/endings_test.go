package sdk_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

func TestPythonEndings(t *testing.T) {
	t.Parallel()
	cluster := testkit.Start(t, testkit.Options{})
	const want = "b'a' b'a' b'a' b'b'\nfinished b'a'\ninterrupted\nfinished b'b'\ncancelled True\n"
	if got := run(t, python(t, "testdata/endings.py", cluster.Node(0).GatewayAddr())); got != want {
		t.Fatalf("got %q; want %q", got, want)
	}
	testkit.Eventually(t, "the message that was sent just before the exit is stored", func() bool {
		stats, err := cluster.Client().Stats(t.Context(), "q")
		return err == nil && len(stats.Exchanges) == 1 && stats.Exchanges[0].StoredMessages == 4
	})
}

func TestPythonFailsIfItsFlushAtExitDoes(t *testing.T) {
	t.Parallel()
	const program = `import atexit, sys
atexit.register(print, "cleaned up", file=sys.stderr, flush=True)
import roq
unclosed = open(sys.argv[2], "w")
unclosed.write("kept")
roq.connect(sys.argv[1]).publisher("mistyped").send("k", "lost")`
	cluster, file := testkit.Start(t, testkit.Options{}), filepath.Join(t.TempDir(), "unclosed")
	p := testkit.Spawn(t, python(t, "-c", program, cluster.Node(0).GatewayAddr(), file))
	if code := p.Wait(); code != 120 || !strings.Contains(p.Stderr(), "1 messages failed") {
		t.Errorf("it exited with %d, and said %q", code, p.Stderr())
	}
	if kept, err := os.ReadFile(file); string(kept) != "kept" || !strings.Contains(p.Stderr(), "cleaned up") {
		t.Errorf("the program's own clean-up was cut short: %q, %v", kept, err)
	}
}

// The worker's thread holds a socket, which must not crash the process as it ends.
func TestNodeExitsInAHandler(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	linkModules(t, dir, "zeromq")
	copyNodePackage(t, filepath.Join(dir, "node_modules/roq"))
	cluster := testkit.Start(t, testkit.Options{})
	must(t, cluster.Client().CreateQueue(t.Context(), client.QueueConfig{Name: "q", Storage: &client.Storage{Replicas: 1}}))
	must(t, os.WriteFile(filepath.Join(dir, "exit.mjs"), []byte(`import { connect } from "roq";
const c = await connect(process.argv[2]);
await c.publish("q", "k", "p");
await c.work("q", "g", () => process.exit(0), { start: "start" });`), 0o600))
	run(t, command(dir, "node", "exit.mjs", cluster.Node(0).GatewayAddr()))
}
