package commitlog

import (
	"encoding/binary"
	"errors"
	"io/fs"
)

const (
	manifestName  = "manifest"
	watermarkName = "watermark"
	lastName      = "last"
)

// manifestHead starts the manifest, the file that says which segments are the
// log. Replacing it is the one atomic step of a rotation, cut, Trim or Reset.
type manifestHead struct {
	Generation      uint64 // rises whenever the segments change; a new segment takes it as its Number
	Segments, Terms uint32
}

// writeManifest records v, all of whose entries must be synced.
func (d directory) writeManifest(generation uint64, v view) error {
	head := manifestHead{generation, uint32(len(v.closed) + 1), uint32(len(v.terms))}
	return d.replace(manifestName, wrap(manifestMagic, pack(head, v.closed, v.active, v.terms)))
}

func (d directory) readManifest() (generation uint64, v view, err error) {
	body, err := d.load(manifestName, manifestMagic)
	if err != nil {
		return 0, view{}, err
	}
	malformed := d.damage(manifestName, errors.New("its tables are malformed"))
	var head manifestHead
	if !unpack(body[:min(len(body), binary.Size(head))], &head) ||
		head.Segments == 0 || head.Terms == 0 || int64(head.Segments)+int64(head.Terms) > int64(len(body)) {
		return 0, view{}, malformed
	}
	v.closed, v.terms = make([]segment, head.Segments-1), make([]termStart, head.Terms)
	if !unpack(body, &head, v.closed, &v.active, v.terms) || v.terms[0].Index > v.base().Index {
		return 0, view{}, malformed
	}
	return head.Generation, v, nil
}

// watermark says how far the active segment was synced since a manifest was
// written. It is overwritten without an fsync, so it may lag but never leads.
type watermark struct {
	Generation uint64
	Pos        int64
}

func (w watermark) encode() []byte { return wrap(watermarkMagic, pack(w)) }

// syncedPos returns how many bytes of the manifest's active segment must be intact.
func (d directory) syncedPos(generation uint64, active segment) (int64, error) {
	body, err := d.load(watermarkName, watermarkMagic)
	if err != nil && !isDamage(err) && !errors.Is(err, fs.ErrNotExist) {
		return 0, err
	}
	var w watermark
	if !unpack(body, &w) || w.Generation < generation {
		return active.End.Pos, nil // lost or torn by a crash, or out of date
	}
	if w.Generation > generation {
		return 0, d.damage(manifestName, errors.New("it is older than the watermark"))
	}
	return max(w.Pos, active.End.Pos), nil
}

// knownEnd returns the last boundary of the manifest's active segment that is known without reading
// that. The file "last" is written like the watermark, and lets a log open whose end is damaged.
func (d directory) knownEnd(generation uint64, active segment) (boundary, error) {
	body, err := d.load(lastName, lastMagic)
	if err != nil && !isDamage(err) && !errors.Is(err, fs.ErrNotExist) {
		return boundary{}, err
	}
	var written uint64
	var end boundary
	if !unpack(body, &written, &end) || written != generation || end.Term != active.End.Term || end.Pos < active.End.Pos {
		return active.End, nil
	}
	return end, nil
}
