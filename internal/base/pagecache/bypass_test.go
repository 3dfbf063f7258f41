package pagecache

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
)

// The third write begins within a page, which the file system refuses to take directly.
func TestBypassWritesAllWhereverTheFileEnds(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	file, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	var want []byte
	for i, size := range []int{2 * Page, 3*Page + 5, 2 * Page, 7, 0} {
		buffer := NewBuffer(size)[:size]
		_, _ = rand.NewChaCha8([32]byte{byte(i)}).Read(buffer)
		if err := Bypass(file, buffer); err != nil {
			t.Fatal(err)
		}
		want = append(want, buffer...)
		got := make([]byte, len(want))
		if _, err := file.ReadAt(got, 0); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("after %d more bytes the file reads otherwise: %v", size, err)
		}
	}
}
