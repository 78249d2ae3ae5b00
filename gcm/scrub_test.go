package gcm_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
)

func TestADamagedMemberBesideAWipedOneIsRepairedAndVotes(t *testing.T) {
	t.Parallel()
	nodes := three(t, false)
	must(t, createOn(t, nodes[1], "needle"))
	for _, n := range nodes {
		awaitQueues(t, n, "needle")
	}
	for _, n := range nodes {
		n.Stop()
	}
	nodes[2].Wipe()
	paths, err := filepath.Glob(filepath.Join(gcmDir(nodes[0]), "log", "*.seg"))
	must(t, err)
	for _, path := range paths {
		whole, err := os.ReadFile(path)
		must(t, err)
		must(t, os.WriteFile(path, bytes.ReplaceAll(whole, []byte("needle"), []byte("noodle")), 0o600))
	}
	for _, n := range nodes {
		n.Launch()
	}
	awaitLog(t, nodes[0], "repaired the GCM")
	awaitVoters(t, nodes...)
	awaitQueues(t, nodes[2], "needle")
}
