package testkit_test

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/roq-go/roq/internal/testkit"
)

func TestAFatalErrorEndsAScopeAndCleansUp(t *testing.T) {
	t.Parallel()
	var steps []string
	var dir string
	err := testkit.Run(t.Context(), t.TempDir(), func(s *testkit.Scope) {
		dir = s.TempDir()
		s.Logf("a note")
		s.Cleanup(func() { steps = append(steps, "first cleanup") })
		s.Defer(func() error {
			steps = append(steps, "second cleanup")
			return errors.New("a consequence")
		})
		s.Background(func(ctx context.Context) {
			<-ctx.Done()
			steps = append(steps, "background")
		})
		s.Go(func() { s.Must(errors.New("the cause")) })()
		t.Error("the body goes on after its goroutine has failed")
	})
	if err == nil || err.Error() != "the cause\na note" {
		t.Errorf("got %q, want the cause and the log", err)
	}
	if want := []string{"background", "second cleanup", "first cleanup"}; !slices.Equal(steps, want) {
		t.Errorf("the steps were %q, want %q", steps, want)
	}
	if _, err := os.Stat(dir); err == nil {
		t.Error("the temporary directory is left")
	}
}

func TestAProgramSeesThatANodeUnderAPrefixHasDied(t *testing.T) {
	t.Parallel()
	err := testkit.Run(t.Context(), t.TempDir(), func(s *testkit.Scope) {
		node := testkit.Start(s, testkit.Options{
			Processes: true, KillAtEnd: true,
			Prefix: func(int) []string { return []string{"env", "ROQ_LOG_FORMAT=json"} },
		}).Node(0)
		s.Must(node.CheckAlive())
		node.Process().Kill()
		s.Must(node.CheckAlive())
	})
	if err == nil || !strings.Contains(err.Error(), "has ended by itself") || !strings.Contains(err.Error(), `"level":"INFO"`) {
		t.Errorf("got %v, want the node's end and its log in JSON", err)
	}
}
