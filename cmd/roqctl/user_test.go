package main

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
)

func TestCredentialsAreKeptWhileTheUserMayExist(t *testing.T) {
	t.Parallel()
	for outcome, kept := range map[error]bool{
		client.ErrOutcomeUnknown:                         true,
		bsonproto.Failf(client.ReasonPending, "not yet"): true,
		errors.New("something new"):                      true,
		client.ErrNoGCM:                                  false,
		bsonproto.Failf(client.ReasonExists, "taken"):    false,
	} {
		path := filepath.Join(t.TempDir(), "shop.creds")
		if err := os.WriteFile(path, nil, 0o600); err != nil {
			t.Fatal(err)
		}
		err := removeIfNotAdded(path, outcome)
		if _, missing := os.Stat(path); !errors.Is(err, outcome) || (missing == nil) != kept {
			t.Errorf("after %q: got %v and %v, want kept = %v", outcome, err, missing, kept)
		}
	}
}
