"""`rouse demo`: the fix-issue workflow on a real daemon, with a stand-in GitHub and scripted agents."""
