package client

import (
	"strings"
	"testing"

	"github.com/roq-go/roq/internal/protocol/level"
)

func TestALeaderOfLevelOneGetsNoCallThatTwoGroupsWouldRun(t *testing.T) {
	groups := []Group{{Name: "all"}, {Name: "some", Prefixes: []string{"eu."}}}
	if _, err := new(groupFilter).groupOfCall(groups, "all", []byte("eu.paris"), level.First); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("with two matching groups: got %v", err)
	}
	if g, err := new(groupFilter).groupOfCall(groups, "all", []byte("us.nyc"), level.First); err != nil || g.Name != "all" {
		t.Errorf("with one matching group: got %+v, %v", g, err)
	}
}
