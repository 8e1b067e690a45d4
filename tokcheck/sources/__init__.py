"""Where bytes live. Each source gives named blobs that can be read by range."""
