"""Turn run specs into records: reuse what is stored, and spread the rest over workers."""
