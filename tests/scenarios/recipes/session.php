<?php
// Counts a user's clicks in a session that only this server has.
session_start();
$_SESSION['clicks'] = ($_SESSION['clicks'] ?? 0) + 1;
echo getenv('NAME'), ' ', $_SESSION['clicks'];
