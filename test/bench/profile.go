package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"runtime/pprof"

	"golang.org/x/sync/errgroup"
)

// startProfiles profiles this process until finish is called, and each roqd for the turn's length,
// which pprof's handler wants in whole seconds.
func (t *turn) startProfiles(ctx context.Context) (finish func() error, err error) {
	if err := os.MkdirAll(filepath.Dir(t.profile), 0o755); err != nil {
		return nil, err
	}
	own, err := os.Create(t.profile + ".load.prof")
	if err != nil {
		return nil, err
	}
	if err := pprof.StartCPUProfile(own); err != nil {
		return nil, errors.Join(err, own.Close())
	}
	var fetches errgroup.Group
	for i, addr := range t.pprofAddrs {
		fetches.Go(func() error {
			profile, err := get(ctx, fmt.Sprintf("http://%s/debug/pprof/profile?seconds=%.0f", addr, math.Ceil(t.length.Seconds())))
			if err != nil {
				return err
			}
			return os.WriteFile(fmt.Sprintf("%s.roqd%d.prof", t.profile, i+1), profile, 0o644)
		})
	}
	return func() error {
		pprof.StopCPUProfile()
		return errors.Join(own.Close(), fetches.Wait())
	}, nil
}

// get returns the body of a page, or an error unless its status is 200.
func get(ctx context.Context, url string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", url, response.Status, body)
	}
	return body, err
}
