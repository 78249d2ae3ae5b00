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

// watermark says how far the active segment has been synced since the manifest of a generation was written. It is
// overwritten without an fsync, so it may say too little, but never too much.
type watermark struct {
	Generation uint64
	Pos        int64
}

// loadHint decodes a file that is overwritten without an fsync, and so may be lost or torn. It reports
// false in that case.
func (d directory) loadHint(name, magic string, values ...any) (bool, error) {
	body, err := d.load(name, magic)
	if isDamage(err) || errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil && unpack(body, values...), err
}

// syncedPos returns how many bytes of the manifest's active segment must be intact.
func (d directory) syncedPos(generation uint64, active segment) (int64, error) {
	var w watermark
	if ok, err := d.loadHint(watermarkName, watermarkMagic, &w); !ok || w.Generation < generation {
		return active.End.Pos, err
	}
	if w.Generation > generation {
		return 0, d.damage(manifestName, errors.New("it is older than the watermark"))
	}
	return max(w.Pos, active.End.Pos), nil
}

// knownEnd returns the last boundary of the manifest's active segment that is known without reading the
// segment. It comes from the file "last", which lets a log open although its end is damaged.
func (d directory) knownEnd(generation uint64, active segment) (boundary, error) {
	var written uint64
	var end boundary
	ok, err := d.loadHint(lastName, lastMagic, &written, &end)
	if !ok || written != generation || end.Term != active.End.Term || end.Pos < active.End.Pos {
		return active.End, err
	}
	return end, nil
}

// RestoreManifest writes the manifest anew if it has been damaged since it was read, and reports that.
func (l *Log) RestoreManifest() (bool, error) {
	_, _, err := l.dir.readManifest()
	if !isDamage(err) && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	return true, l.mutate(func() error {
		if err := l.sync(); err != nil {
			return err
		}
		return l.installView(l.view())
	})
}
